package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
)

const (
	lineFormat = "line %010d\n"
	lineSize   = 16
	lineCount  = 1 << 19 // 8 MiB
)

// runDemo serves a file of numbered lines, and requests one of them.
func runDemo(out io.Writer) error {
	directory, err := os.MkdirTemp("", "objects")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	var content []byte
	for i := range lineCount {
		content = fmt.Appendf(content, lineFormat, i)
	}
	path := filepath.Join(directory, "lines.txt")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		return err
	}
	return serveFile(out, path, func(objectURL string) error { return printLine(out, objectURL, 300_000) })
}

// printLine fetches the line at index with a range request.
func printLine(out io.Writer, objectURL string, index int) error {
	request, err := http.NewRequest(http.MethodGet, objectURL, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", index*lineSize, (index+1)*lineSize-1))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Fprintf(out, "%s, %s: ", response.Status, response.Header.Get("Content-Range"))
	_, err = io.Copy(out, response.Body)
	return err
}
