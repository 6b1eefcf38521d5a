package natscontext_test

import (
	"fmt"
	"log"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/natscontext"
)

// This example is compiled but not run, because it reads the user's own contexts.
func ExampleConnect() {
	nc, settings, err := natscontext.Connect("production", nats.Name("orders"))
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
	js, err := settings.JetStream(nc) // applies the context's domain or API prefix
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(js.Options().Domain)
}
