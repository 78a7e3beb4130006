from shadowlane.cli import main

main()
