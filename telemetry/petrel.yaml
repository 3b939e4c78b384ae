# The package's example reads this file.
connections:
  default: {url: "vm://traced"}
listeners:
  ship: {destination: orders}
