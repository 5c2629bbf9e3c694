package hutch_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/hutch/hutch"
)

func ExampleClient_Run() {
	client, err := hutch.Open(hutch.Options{})
	if err != nil {
		log.Fatal(err, hutch.Hints(err))
	}
	result, err := client.Run(context.Background(),
		hutch.Policy{Dir: "project", Secrets: []string{"API_TOKEN@api.example.com"}},
		hutch.Command{Args: []string{"npm", "test"}, Stdout: os.Stdout, Stderr: os.Stderr})
	if err != nil {
		log.Fatal(err, hutch.Hints(err))
	}
	for _, refusal := range result.Refusals {
		fmt.Println("refused", refusal.Host, "- to allow it:", refusal.Remedy)
	}
	fmt.Println("exit status", result.Status)
}
