#!/usr/bin/env bash
# Installs moto, an emulator of AWS, from PyPI. Prints its virtual environment's folder.
source "$(dirname "$0")/install.sh"

# Its `server` extra would bring what every other service needs too.
install_once moto install_python moto==5.2.7 flask==3.1.3 flask-cors==6.1.0
