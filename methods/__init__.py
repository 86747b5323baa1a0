"""One file a method. A new file here, defining one subclass of `Method`, is a new method."""
