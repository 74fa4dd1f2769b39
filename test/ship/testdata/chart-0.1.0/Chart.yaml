apiVersion: v2
name: dnsguard
description: What chart 0.1.0 rendered from these values, for the test of an upgrade
version: 0.1.0
