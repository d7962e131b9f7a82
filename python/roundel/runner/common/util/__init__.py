"""Under the names that Horovod has for these modules."""
