#!/bin/sh
# A Helm post-renderer that marks every CRD helm.sh/resource-policy: keep. Helm reads the mark from
# the stored manifest when it uninstalls, so annotating the live CRD would not protect it.
# Helm passes no arguments and no virtual environment, hence awk. A CRD that is not in block style
# cannot be marked here, and fails the release rather than go in unprotected.
# The closing comment tells our records among Helm's, also one that a killed `up` left pending.
exec awk '
function depth(text) { match(text, /^ */); return RLENGTH }
function blank(text) { return text ~ /^ *(#.*)?$/ }
function next_line(i) { while (++i <= count && blank(line[i])); return i }

function mark(   i, first, indent, inner) {
    for (i = 1; i <= count && line[i] !~ /^metadata: *(#.*)?$/; i++);
    if (i > count) return 0
    first = next_line(i)
    indent = substr(line[first], 1, depth(line[first]))
    for (i = first; i <= count && depth(line[i]) > 0; i = next_line(i)) {
        if (index(line[i], indent "annotations:") != 1) continue
        if (line[i] !~ /annotations: *([{][}]|null|~)? *(#.*)?$/) return 0
        inner = line[next_line(i)]
        inner = depth(inner) > length(indent) ? substr(inner, 1, depth(inner)) : indent indent
        line[i] = indent "annotations:\n" inner KEEP
        for (i = next_line(i); i <= count && depth(line[i]) > length(indent); i = next_line(i))
            if (line[i] ~ /^ *.?helm\.sh\/resource-policy.?:/) line[i] = ""
        return 1
    }
    line[first] = indent "annotations:\n" indent indent KEEP "\n" line[first]
    return 1
}

function flush(   i) {
    if (flow || (crd && !mark())) {
        print "keep-crds: cannot mark a CRD that is not written in block style" > "/dev/stderr"
        failed = 1
    }
    for (i = 1; i <= count; i++) print line[i]
    count = crd = flow = opened = 0
}

BEGIN { KEEP = "helm.sh/resource-policy: keep" }
{ sub(/\r$/, "") }
/^---/ { flush(); print; next }
/^.?kind.?: *.?CustomResourceDefinition.? *(#.*)?$/ { crd = 1 }
/^[{]/ { opened = 1 }
opened && /kind.?: *.?CustomResourceDefinition/ { flow = 1 }
{ line[++count] = $0 }
END { flush(); print "# Rendered for trainstack"; exit failed }
'
