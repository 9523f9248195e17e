// Transposes a tensor on the device that its argument names, or on the CPU, and prints it.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"dlferry"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	name := "cpu"
	if len(os.Args) > 1 {
		name = os.Args[1]
	}
	device := must(dlferry.Open(name))
	defer device.Close()
	there := must(must(dlferry.FromSlice([]int32{1, 2, 3, 4, 5, 6}, 2, 3)).Move(device, nil))
	turned := must(there.Move(device, &dlferry.Options{Axes: []int{1, 0}}))
	defer turned.Close()

	values := must(dlferry.ToSlice[int32](turned))
	if turned.Device() != must(device.Info()).Device || !slices.Equal(values, []int32{1, 4, 2, 5, 3, 6}) {
		log.Fatalf("%v holds %v", turned, values)
	}
	fmt.Println(strings.Trim(fmt.Sprint(values), "[]"))
}
