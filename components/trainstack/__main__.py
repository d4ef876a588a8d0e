from trainstack.cli import main

raise SystemExit(main())
