"""What the tests share: real servers, a fake bank, and the machine with no server."""
