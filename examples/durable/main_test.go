package main

import (
	"context"
	"log"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/internal/testutil"
)

func TestRunEmptiesQueueAndDrains(t *testing.T) {
	ctx, terminate := context.WithCancel(t.Context())
	defer terminate()
	var out testutil.LogBuffer
	result := testutil.RunAsync(func() error { return run(ctx, log.New(&out, "", 0)) })
	out.WaitForText(t, "the queue is empty")
	terminate()
	require.NoError(t, testutil.Receive(t, result))
	for _, expected := range []string{
		"job 3 failed, attempt 1, final false: storage is busy\n",
		"job 7 failed, attempt 1, final true: not an image\n",
		"dead letter photo-7: not an image\n",
		"drained with 0 jobs in progress\n",
	} {
		require.Contains(t, out.String(), expected)
	}
}
