#!/usr/bin/env bash
# Installs ElasticMQ, an SQS server for the JVM, from Maven Central. Prints the folder whose lib/ has its jars.
source "$(dirname "$0")/install.sh"

fetch_jars() {
  command -v mvn >/dev/null || fail "ElasticMQ needs Java and Maven. On Debian, run: apt-get install maven"
  cat >pom.xml <<'END'
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>idlefence</groupId>
  <artifactId>elasticmq</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.elasticmq</groupId>
      <artifactId>elasticmq-server_2.13</artifactId>
      <version>1.7.1</version>
    </dependency>
  </dependencies>
</project>
END
  mvn --batch-mode --quiet -Dmaven.repo.local=repository -DoutputDirectory=lib \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
  rm -rf repository
}

install_once elasticmq fetch_jars
