from tidepack_workers.cli import main

main()
