# FireWorks reads this file when `lpad`, `rlaunch` or `qlaunch` runs in this directory. So does `bno`.
PING_TIME_SECS: 30
RUN_EXPIRATION_SECS: 300  # a worker without a heartbeat for this long is lost
RAPIDFIRE_SLEEP_SECS: 1   # how often launchers and `bno watch` poll for work
PRINT_FW_JSON: false      # results go to the database, so launch directories stay empty
REMOVE_USELESS_DIRS: true
