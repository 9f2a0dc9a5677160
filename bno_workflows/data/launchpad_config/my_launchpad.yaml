# For an external MongoDB. `bno init --mongo-uri` writes such a file; if you copy this one into a
# new campaign directory, give it mode 0600. Without one, `bno` runs a private server.
host: 127.0.0.1
port: 27017
name: fireworks
username: null
password: null
authsource: admin
mongoclient_kwargs: {journal: true}  # so that a crash loses no acknowledged write
