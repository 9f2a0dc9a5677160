from bno_workflows.cli import main

main()
