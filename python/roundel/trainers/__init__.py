"""What makes Lightning's and Hugging Face's trainers elastic, as far as it is the same for both."""
