from pvp.cli import main

main()
