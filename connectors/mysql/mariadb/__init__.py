"""What MariaDB does otherwise than MySQL. Each module here serves its namesake in the folder above."""
