"""One reader per layout. Each takes a `DataSource`, and yields rows with the usual column names."""
