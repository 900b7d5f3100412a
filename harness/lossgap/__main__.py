from lossgap.cli import main

main()
