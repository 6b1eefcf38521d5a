// Objects uploads a file to an object store, and serves it over HTTP with range
// requests.
//
// It starts an embedded server and an HTTP server on the loopback interface.
// With a path as its argument it serves that file until it is interrupted.
// Without one it uploads a generated file, requests one range, and exits.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func main() {
	var err error
	if len(os.Args) > 1 {
		err = serveFile(os.Stdout, os.Args[1], waitForInterrupt)
	} else {
		err = runDemo(os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// serveFile uploads the file at path, and serves it until useURL returns.
func serveFile(out io.Writer, path string, useURL func(string) error) error {
	ctx := context.Background()
	server, err := natstest.Start(natstest.JetStream())
	if err != nil {
		return err
	}
	defer server.Close()
	nc, err := nats.Connect(server.URL())
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	store, err := js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "files"})
	if err != nil {
		return err
	}

	info, err := uploadFile(ctx, out, store, path)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\nstored %d bytes in %d chunks\n", info.Size, info.Chunks)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	web := &http.Server{Handler: newObjectHandler(store), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = web.Serve(listener) }() // It returns after Close.
	defer web.Close()
	objectURL := url.URL{Scheme: "http", Host: listener.Addr().String(), Path: info.Name}
	fmt.Fprintln(out, "serving", &objectURL)
	return useURL(objectURL.String())
}

func uploadFile(ctx context.Context, out io.Writer, store jetstream.ObjectStore, path string) (*jetstream.ObjectInfo, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil {
		return nil, err
	}
	// Put reads at most 8 MiB ahead of the server, so reading measures the upload.
	progress := &progressBar{out: out, total: stat.Size()}
	return store.Put(ctx, jetstream.ObjectMeta{Name: filepath.Base(path)}, io.TeeReader(file, progress))
}

// progressBar displays how many of total bytes have been written to it.
type progressBar struct {
	out                     io.Writer
	total, written, percent int64
}

func (b *progressBar) Write(p []byte) (int, error) {
	b.written += int64(len(p))
	if percent := 100 * b.written / max(b.total, b.written, 1); percent != b.percent {
		b.percent = percent
		fmt.Fprintf(b.out, "\r[%-25s] %3d%%", strings.Repeat("#", int(percent/4)), percent)
	}
	return len(p), nil
}

func newObjectHandler(store jetstream.ObjectStore) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{name...}", func(w http.ResponseWriter, r *http.Request) {
		object, err := store.Open(r.Context(), r.PathValue("name"))
		if errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrNameRequired) {
			http.NotFound(w, r)
			return
		}
		if err != nil {
			http.Error(w, "object store unavailable", http.StatusBadGateway)
			return
		}
		defer object.Close()
		info, _ := object.Info()
		w.Header().Set("ETag", `"`+info.Digest+`"`)
		http.ServeContent(w, r, info.Name, info.ModTime, object)
	})
	return mux
}

func waitForInterrupt(string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	<-ctx.Done()
	return nil
}
