package main

import (
	"context"
	"io"
)

// objectClient is either library's ObjectStore, bound to the bucket that realServer
// creates.
type objectClient struct {
	put      func(name string, r io.Reader)
	get      func(name string) io.ReadCloser
	getBytes func(name string) []byte
	// readAt fills buf from offset, in the fastest way that the library offers.
	readAt func(name string, buf []byte, offset int64)
	// list returns the result of List, and its length.
	list func() (infos any, count int)
}

// adaptObjectStore is adaptJetStream for an ObjectStore. newMeta returns the
// library's ObjectMeta for a name. The result's readAt reads from the object's start.
func adaptObjectStore[
	Store interface {
		Put(context.Context, Meta, io.Reader) (Info, error)
		Get(context.Context, string, ...GetO) (Result, error)
		GetBytes(context.Context, string, ...GetO) ([]byte, error)
		List(context.Context, ...ListO) ([]Info, error)
	},
	Result io.ReadCloser,
	Meta, Info, GetO, ListO any,
](ctx context.Context, store Store, newMeta func(name string) Meta) objectClient {
	return objectClient{
		put:      func(name string, r io.Reader) { must(store.Put(ctx, newMeta(name), r)) },
		get:      func(name string) io.ReadCloser { return must(store.Get(ctx, name)) },
		getBytes: func(name string) []byte { return must(store.GetBytes(ctx, name)) },
		readAt: func(name string, buf []byte, offset int64) {
			r := must(store.Get(ctx, name))
			must(io.CopyN(io.Discard, r, offset))
			must(io.ReadFull(r, buf))
			exitOnError(r.Close())
		},
		list: func() (any, int) {
			infos := must(store.List(ctx))
			return infos, len(infos)
		},
	}
}
