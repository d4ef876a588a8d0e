// Package kubernetes takes the place of the provider's Go SDK, with only what the provider itself calls.
//
// The real SDK has typed bindings for every Kubernetes kind, and is a third of the provider's source.
// The provider uses it only to register the children of its ConfigFile, ConfigGroup, Directory and Chart.
package kubernetes

import "reflect"

// UntypedArgs is a whole manifest, as a resource's inputs.
type UntypedArgs map[string]any

func (UntypedArgs) ElementType() reflect.Type { return reflect.TypeFor[map[string]any]() }
