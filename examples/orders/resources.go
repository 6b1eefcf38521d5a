package main

import (
	"context"
	"errors"
	"time"

	"github.com/mayfly-go/nats/jetstream"
)

// createResources declares what the service stores, as a deployment does once.
func createResources(ctx context.Context, js jetstream.JetStream) error {
	_, jobsErr := js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "JOBS", Subjects: []string{"jobs.*"},
		Retention:  jetstream.WorkQueuePolicy, // An ack removes the job.
		Duplicates: 24 * time.Hour,            // An order's ID is remembered for this long.
	})
	_, queueErr := js.CreateConsumer(ctx, "JOBS", jetstream.ConsumerConfig{Durable: "shipping", MaxDeliver: 10})
	_, failedErr := js.CreateStream(ctx, jetstream.StreamConfig{Name: "FAILED", Subjects: []string{"failed.*"}})
	_, pricesErr := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "prices"})
	_, locksErr := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "locks", LimitMarkerTTL: time.Minute})
	_, attachmentsErr := js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "attachments"})
	return errors.Join(jobsErr, queueErr, failedErr, pricesErr, locksErr, attachmentsErr)
}
