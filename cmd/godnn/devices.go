package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/godnn/godnn"
)

func newDevicesCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List the engines",
		Long: "List the engines, under the names that --engine takes.\n" +
			"Drivers that could not be used are reported on standard error, with what would help.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			devices, problems := godnn.Devices()
			for _, problem := range problems {
				cmd.PrintErrln("note:", problem)
			}
			if !asJSON {
				return printDevices(cmd.OutOrStdout(), devices)
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(append([]godnn.Device{}, devices...))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func printDevices(w io.Writer, devices []godnn.Device) error {
	table := newTable(w)
	fmt.Fprintln(table, "ENGINE\tKIND\tNAME\tMEMORY\tMEMORY KINDS\tDRIVER")
	var notes strings.Builder
	for _, d := range devices {
		memory, driver := "-", "-"
		if d.Platform != "" {
			memory, driver = humanize.IBytes(uint64(d.MemoryBytes)), d.Platform+" "+d.Driver
		}
		kinds := strings.Trim(fmt.Sprint(d.MemoryKinds), "[]")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", d.Engine, d.Kind, d.Name, memory, kinds, driver)
		if d.Unusable != "" {
			fmt.Fprintf(&notes, "%s is unusable: %s\n", d.Engine, d.Unusable)
		}
	}
	fmt.Fprint(table, &notes)
	return table.Flush()
}
