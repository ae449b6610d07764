# Prints a script with each line "\ir FILE" replaced by that file from the same folder.
$1 == "\\ir" {
    part = FILENAME
    sub(/[^\/]*$/, $2, part)
    while ((status = getline line <part) > 0) {
        # Users' own views may depend on ours, so an update keeps them in place.
        if (FILENAME ~ /--.*--/)
            sub(/^CREATE VIEW @/, "CREATE OR REPLACE VIEW @", line)
        print line
    }
    if (status < 0) {
        print FILENAME ": cannot read " part >"/dev/stderr"
        exit 1
    }
    print ""
    next
}
{ print }
