package main

func Example() {
	main()
	// Output: shipping order 7
}
