package main

import (
	"github.com/spf13/cobra"

	"github.com/godnn/godnn"
)

func newTuneCommand() *cobra.Command {
	f := runFlags{repeat: 20}
	cmd := &cobra.Command{
		Use:   "tune MODEL",
		Short: "Find the fastest GPU kernels for a model, and keep them in the kernel cache",
		Long: "Time several tilings of each of a model's OpenCL kernels, at the given shapes and precision, and record the\n" +
			"winners in the kernel cache. Every later run on this device uses them.\n\n" + modelHelp,
		Example: "  godnn tune resnet50 --batch 64 --fpmath f16",
		Args:    oneModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch f.engine {
			case "cpu":
				return usageErrorf("only OpenCL engines have kernels to tune")
			case "auto":
				f.engine = "gpu"
			}
			return f.run(cmd, args[0], godnn.WithTuning())
		},
	}
	f.register(cmd.Flags())
	return cmd
}
