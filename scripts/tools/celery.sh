#!/usr/bin/env bash
# Installs Celery from PyPI, with its SQS and Redis transports. Prints its virtual environment's folder.
source "$(dirname "$0")/install.sh"

install_once celery install_python 'celery[sqs,redis]==5.7.0' kombu==5.7.0 billiard==4.3.2 boto3==1.45.11 redis==8.2.1
