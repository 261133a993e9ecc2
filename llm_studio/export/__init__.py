"""What leaves the studio: the weights in each format, their verification and card, the report, and the Hub."""
