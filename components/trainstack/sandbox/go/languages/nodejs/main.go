// The Node.js language host of the Pulumi that the sandbox builds.
//
// Pulumi's own is a Go module without releases. This one starts the program through the launcher
// that npm's @pulumi/pulumi ships, and adds packages with Pulumi's own SDK generator and npm.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/pulumi/pulumi/pkg/v3/codegen/nodejs"
	"github.com/pulumi/pulumi/pkg/v3/codegen/schema"
	"github.com/pulumi/pulumi/sdk/v3/go/common/util/cmdutil"
	"github.com/pulumi/pulumi/sdk/v3/go/common/util/rpcutil"
	rpc "github.com/pulumi/pulumi/sdk/v3/proto/go"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

// The launcher's exit status once it has reported the error itself.
const alreadyReported = 32

type host struct {
	rpc.UnimplementedLanguageRuntimeServer
	engine string
}

func (host) GetPluginInfo(context.Context, *emptypb.Empty) (*rpc.PluginInfo, error) {
	return &rpc.PluginInfo{}, nil
}

// GetRequiredPackages lists none: the list serves only to download plugins ahead of time.
func (host) GetRequiredPackages(context.Context, *rpc.GetRequiredPackagesRequest) (*rpc.GetRequiredPackagesResponse, error) {
	return &rpc.GetRequiredPackagesResponse{}, nil
}

// Run runs the program to its end, or until the engine gives up the call.
func (h host) Run(ctx context.Context, request *rpc.RunRequest) (*rpc.RunResponse, error) {
	find := command(ctx, request.Info.ProgramDirectory, "node", "--print", "require.resolve('@pulumi/pulumi/cmd/run')")
	launcher, err := find.Output()
	if err != nil {
		return &rpc.RunResponse{Error: fmt.Sprintf("could not load @pulumi/pulumi (%v): install Node.js, and run `pulumi install`", err)}, nil
	}
	args := []string{
		strings.TrimSpace(string(launcher)),
		"--monitor=" + request.MonitorAddress,
		"--engine=" + h.engine,
		"--organization=" + request.Organization,
		"--project=" + request.Project,
		"--root-directory=" + request.Info.RootDirectory,
		"--stack=" + request.Stack,
		"--pwd=" + request.Pwd,
		fmt.Sprintf("--parallel=%d", request.Parallel),
		fmt.Sprintf("--dry-run=%t", request.DryRun),
		request.Info.EntryPoint,
	}
	config, _ := json.Marshal(request.Config)
	secretKeys, _ := json.Marshal(append([]string{}, request.ConfigSecretKeys...))
	options := request.Info.Options.AsMap()
	program := command(ctx, request.Pwd, "node", append(args, request.Args...)...)
	program.Env = append(os.Environ(), "PULUMI_CONFIG_SECRET_KEYS="+string(secretKeys))
	if len(request.Config) > 0 {
		program.Env = append(program.Env, "PULUMI_CONFIG="+string(config))
	}
	if options["typescript"] != false {
		program.Env = append(program.Env, "PULUMI_NODEJS_TYPESCRIPT=true")
	}
	if path, isSet := options["tsconfig"].(string); isSet {
		program.Env = append(program.Env, "PULUMI_NODEJS_TSCONFIG_PATH="+path)
	}
	program.Stdout, program.Stderr = os.Stdout, os.Stderr

	var exit *exec.ExitError
	switch err := program.Run(); {
	case err == nil:
		return &rpc.RunResponse{}, nil
	case errors.As(err, &exit) && exit.ExitCode() == alreadyReported:
		return &rpc.RunResponse{Bail: true}, nil
	default:
		return &rpc.RunResponse{Error: fmt.Sprintf("the program failed: %v", err)}, nil
	}
}

// GeneratePackage writes a package's SDK.
func (host) GeneratePackage(_ context.Context, request *rpc.GeneratePackageRequest) (*rpc.GeneratePackageResponse, error) {
	loader, err := schema.NewLoaderClient(request.LoaderTarget)
	if err != nil {
		return nil, err
	}
	defer loader.Close()
	var spec schema.PackageSpec
	if err := json.Unmarshal([]byte(request.Schema), &spec); err != nil {
		return nil, err
	}
	bound, problems, err := schema.BindSpec(spec, loader, schema.ValidationOptions{})
	if err != nil || problems.HasErrors() {
		return nil, errors.Join(append(problems.Errs(), err)...)
	}
	files, err := nodejs.GeneratePackage("pulumi", bound, request.ExtraFiles, request.LocalDependencies, request.Local, loader)
	if err != nil {
		return nil, err
	}
	for name, content := range files {
		path := filepath.Join(request.Directory, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644)); err != nil {
			return nil, err
		}
	}
	return &rpc.GeneratePackageResponse{}, nil
}

// Link adds generated SDKs to the program's package.json.
func (host) Link(ctx context.Context, request *rpc.LinkRequest) (*rpc.LinkResponse, error) {
	root := request.Info.RootDirectory
	for _, sdk := range request.Packages {
		var manifest struct{ Name string }
		text, err := os.ReadFile(filepath.Join(root, sdk.Path, "package.json"))
		if err := errors.Join(err, json.Unmarshal(text, &manifest)); err != nil {
			return nil, err
		}
		entry := fmt.Sprintf("dependencies[%s]=file:%s", manifest.Name, sdk.Path)
		if output, err := command(ctx, root, "npm", "pkg", "set", entry).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("npm pkg set: %w\n%s", err, output)
		}
	}
	return &rpc.LinkResponse{}, nil
}

// InstallDependencies runs `npm install`, which also compiles the linked SDKs.
func (host) InstallDependencies(request *rpc.InstallDependenciesRequest, stream rpc.LanguageRuntime_InstallDependenciesServer) error {
	output, err := command(stream.Context(), request.Info.ProgramDirectory, "npm", "install").CombinedOutput()
	return errors.Join(stream.Send(&rpc.InstallDependenciesResponse{Stdout: output}), err)
}

func command(ctx context.Context, folder, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = folder
	return cmd
}

func main() {
	engine, enginePid := os.Args[len(os.Args)-1], os.Getppid()
	server, err := rpcutil.ServeWithOptions(rpcutil.ServeOptions{
		Init: func(server *grpc.Server) error {
			rpc.RegisterLanguageRuntimeServer(server, host{engine: engine})
			return nil
		},
	})
	if err != nil {
		cmdutil.Exit(err)
	}
	fmt.Println(server.Port)
	// An engine that is killed sends no signal.
	for os.Getppid() == enginePid {
		time.Sleep(time.Second)
	}
}
