#!/usr/bin/env bash
# Installs a Celery that forgets its running tasks when it reconnects. Prints its virtual environment's folder.
source "$(dirname "$0")/install.sh"

install_once older-celery install_python 'celery[redis]==5.5.3' kombu==5.5.4 billiard==4.3.2 redis==5.2.1
