// Package v2 registers manifests as resources.
package v2

import (
	"strings"

	"github.com/pulumi/pulumi/sdk/v3/go/pulumi"
)

type object struct{ pulumi.CustomResourceState }

// RegisterResource registers one manifest under the type token of its kind.
func RegisterResource(
	ctx *pulumi.Context, apiVersion, kind, name string, manifest pulumi.Input, options ...pulumi.ResourceOption,
) (pulumi.CustomResource, error) {
	if !strings.Contains(apiVersion, "/") {
		apiVersion = "core/" + apiVersion
	}
	resource := &object{}
	return resource, ctx.RegisterResource("kubernetes:"+apiVersion+":"+kind, name, manifest, resource, options...)
}
