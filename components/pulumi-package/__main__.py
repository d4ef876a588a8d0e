from trainstack.package.server import main

main()
