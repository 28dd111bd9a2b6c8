"""What "best" means: discounted, total and average reward, and a finite horizon."""
