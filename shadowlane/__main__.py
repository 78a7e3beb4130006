from shadowlane._cli import main

main()
