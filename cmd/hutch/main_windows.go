package main

var platformEntries = []entry{}
