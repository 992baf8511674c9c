module github.com/godnn/godnn

go 1.26
