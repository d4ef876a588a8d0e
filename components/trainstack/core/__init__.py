"""Pure decisions: nothing here reads a file, the network, the clock or the environment."""
