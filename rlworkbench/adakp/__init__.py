"""AdaKP (arXiv 2607.24833): score hints by entropy, check the scores, and choose online."""
