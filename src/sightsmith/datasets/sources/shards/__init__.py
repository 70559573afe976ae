"""Reading files that each hold many pictures: WebDataset tar files and Parquet."""
