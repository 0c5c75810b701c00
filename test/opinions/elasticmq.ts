// Starts ElasticMQ for a run of the tests, whose queues are then on it and not on fauxqs.
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { TestProject } from 'vitest/node';
import { installed, serve } from './tools.ts';

const SETTINGS = [
  'rest-sqs.bind-hostname=127.0.0.1',
  'rest-sqs.bind-port=0',
  'rest-stats.enabled=false',
  // Queue URLs then name the address that was asked, and not a fixed port of localhost.
  'node-address.host=*',
  'aws.region=us-east-1',
];

export default async function setUp(project: TestProject): Promise<() => void> {
  const jars = join(installed('elasticmq'), 'lib');
  // The optimizing compiler would take one of the tests' cores.
  const options = ['-XX:TieredStopAtLevel=1', ...SETTINGS.map((setting) => `-D${setting}`)];
  const args = [...options, '--class-path', join(jars, '*'), 'org.elasticmq.server.Main'];
  const { url, stop } = await serve('java', args, /bind address 127\.0\.0\.1:(\d+)/);
  const version = /elasticmq-server_[\d.]+-([\d.]+)\.jar/.exec(readdirSync(jars).join())?.[1];
  const [java] = spawnSync('java', ['--version'], { encoding: 'utf8' }).stdout.split('\n');
  console.log(`ElasticMQ ${version} on ${java}`);
  project.provide('elasticMqUrl', url);
  return stop;
}
