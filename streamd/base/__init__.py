"""What every other package needs: errors, settings, the state folder and safe writing of files."""
