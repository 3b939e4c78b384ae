# The package's example reads this file.
connections:
  default: {url: "vm://warehouse"}
listeners:
  ship: {destination: orders, concurrency: 3-10}
