// Package coalloc puts a value and the bytes it refers to in one allocation.
//
// It is the module's only use of unsafe. A received message is a struct, two
// strings and a slice; allocating them together, instead of one by one, is
// what BenchmarkMessage measures.
package coalloc

import "unsafe"

// MaxBytes is the most bytes that New can place beside a value.
const MaxBytes = 440

// New returns a zero T and n bytes, at most MaxBytes, that share one allocation.
// The steps fill the runtime's size classes if T is 8 bytes over a multiple of
// 32, as a nats.Msg is.
func New[T any](n int) (*T, []byte) {
	switch (n + 7) / 16 {
	case 0:
		return allocate[T, [8]byte](n)
	case 1:
		return allocate[T, [24]byte](n)
	case 2:
		return allocate[T, [40]byte](n)
	case 3:
		return allocate[T, [56]byte](n)
	case 4:
		return allocate[T, [72]byte](n)
	case 5:
		return allocate[T, [88]byte](n)
	case 6:
		return allocate[T, [104]byte](n)
	case 7:
		return allocate[T, [120]byte](n)
	case 8:
		return allocate[T, [136]byte](n)
	case 9:
		return allocate[T, [152]byte](n)
	case 10:
		return allocate[T, [168]byte](n)
	case 11:
		return allocate[T, [184]byte](n)
	case 12:
		return allocate[T, [200]byte](n)
	case 13:
		return allocate[T, [216]byte](n)
	case 14, 15:
		return allocate[T, [248]byte](n)
	case 16, 17:
		return allocate[T, [280]byte](n)
	case 18, 19:
		return allocate[T, [312]byte](n)
	case 20, 21:
		return allocate[T, [344]byte](n)
	case 22, 23:
		return allocate[T, [376]byte](n)
	default:
		return allocate[T, [MaxBytes]byte](n)
	}
}

// allocate allocates a T followed by B, which must be an array of bytes.
func allocate[T, B any](n int) (*T, []byte) {
	both := new(struct {
		value T
		bytes B
	})
	return &both.value, unsafe.Slice((*byte)(unsafe.Pointer(&both.bytes)), unsafe.Sizeof(both.bytes))[:n:n]
}

// CopyString copies text to the front of buffer, and returns it as a string along
// with the rest of buffer. Nothing may write to the bytes it used again.
func CopyString(buffer, text []byte) (s string, rest []byte) {
	if len(text) == 0 {
		return "", buffer
	}
	rest = buffer[len(text):]
	copy(buffer, text)
	return unsafe.String(unsafe.SliceData(buffer), len(text)), rest
}
