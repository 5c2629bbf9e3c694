package hutch_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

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

// A chat bot gives each conversation a sandbox and a secret of its own, and all of them one folder of skills.
func ExampleClient_Create() {
	const conversation = "slack:C024BE91L/1700000000.1234"
	ctx := context.Background()
	client, err := hutch.Open(hutch.Options{})
	if err != nil {
		log.Fatal(err, hutch.Hints(err))
	}
	token := hutch.Secret{Name: "API_TOKEN", Scope: "sandbox:" + conversation, Hosts: []string{"api.example.com"}}
	if err := client.SetSecret(ctx, token, os.Getenv("THIS_USERS_TOKEN")); err != nil {
		log.Fatal(err, hutch.Hints(err))
	}
	policy := hutch.Policy{ReadOnly: []string{"skills:/skills"}, Secrets: []string{token.Name}, Memory: "1GiB"}
	if err := client.Create(ctx, conversation, policy, hutch.CreateOptions{IfMissing: true}); err != nil {
		log.Fatal(err, hutch.Hints(err))
	}
	result, err := client.Exec(ctx, conversation, hutch.Exec{Args: []string{"python3", "/skills/report.py"}, Stdout: os.Stdout, Timeout: time.Minute})
	if err != nil {
		log.Fatal(err, hutch.Hints(err))
	}
	fmt.Println("exit status", result.Status, result.Limit)
}

// A server that comes back after a crash, and whose port wakes its sandbox.
func ExampleClient_Start() {
	ctx := context.Background()
	client, err := hutch.Open(hutch.Options{})
	if err == nil {
		err = client.Create(ctx, "web", hutch.Policy{Dir: ".", Publish: []string{"3000"}}, hutch.CreateOptions{})
	}
	if err != nil {
		log.Fatal(err, hutch.Hints(err))
	}
	id, err := client.Start(ctx, "web", hutch.Exec{Args: []string{"npm", "run", "dev"}, Restart: true})
	if err != nil {
		log.Fatal(err, hutch.Hints(err))
	}
	for output, err := range client.Logs(ctx, "web", hutch.LogFilter{ID: id, Follow: true}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s", output.Data)
	}
}
