"""Which annotations count as votes, and counting them."""
