// These tests name real hosts, so each request is read and answered before it reaches the network.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { SQSClient } from '@aws-sdk/client-sqs';
import { afterEach, expect, test, vi } from 'vitest';
import { sqsQueue } from '../../lib/aws/sqs-queue.ts';
import { scratchFolder } from '../support/processes.ts';

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

/** Where a request for a queue at `origin` would go, and the region that it is signed for. */
async function destinationOf(origin, env = {}) {
  const settings = { AWS_ENDPOINT_URL: undefined, AWS_ENDPOINT_URL_SQS: undefined, ...env };
  for (const [name, value] of Object.entries(settings)) vi.stubEnv(name, value);
  const handle = vi
    .spyOn(Object.getPrototypeOf(new SQSClient().config.requestHandler), 'handle')
    .mockResolvedValue({ response: { statusCode: 200, headers: {}, body: Buffer.from('{}') } });
  await sqsQueue(`${origin}/123456789012/jobs`, { region: 'ap-south-1' }).hide({ receipt: 'r' }, 0);
  const [{ protocol, headers }] = handle.mock.lastCall;
  return [`${protocol}//${headers.host}`, headers.authorization.split('/')[2]];
}

test.each([
  ['https://sqs.eu-west-1.amazonaws.com', 'eu-west-1'],
  ['https://sqs-fips.us-east-2.amazonaws.com', 'us-east-2'],
  ['https://sqs.eu-west-1.api.aws', 'eu-west-1'],
  ['https://sqs-fips.us-east-2.api.aws', 'us-east-2'],
  ['https://sqs.us-gov-west-1.amazonaws.com', 'us-gov-west-1'],
  ['https://vpce-0a1b2c3d-e4f5g6h7.sqs.eu-west-1.vpce.amazonaws.com', 'eu-west-1'],
  ['https://vpce-0a1b2c3d-e4f5g6h7-us-east-2a.sqs-fips.us-east-2.vpce.amazonaws.com', 'us-east-2'],
  ['https://sqs.cn-north-1.amazonaws.com.cn', 'cn-north-1'],
  ['https://sqs.cn-north-1.api.amazonwebservices.com.cn', 'cn-north-1'],
  ['https://vpce-0a1b2c3d-e4f5g6h7.sqs.cn-north-1.vpce.amazonaws.com.cn', 'cn-north-1'],
  ['https://sqs.us-iso-east-1.c2s.ic.gov', 'us-iso-east-1'],
  ['https://eu-west-1.queue.amazonaws.com', 'eu-west-1'],
  ['https://cn-north-1.queue.amazonaws.com.cn', 'cn-north-1'],
  ['https://queue.amazonaws.com', 'us-east-1'],
  ['http://localhost:9324', 'ap-south-1'],
  ['https://sqs.internal.example.test', 'ap-south-1'],
])('a queue at %s is called there, signed for %s', async (origin, region) => {
  expect(await destinationOf(origin)).toEqual([origin, region]);
});

test('AWS is called over TLS, even if the queue URL says http', async () => {
  const [origin] = await destinationOf('http://sqs.eu-west-1.amazonaws.com');
  expect(origin).toBe('https://sqs.eu-west-1.amazonaws.com');
});

test('a queue URL whose host is not valid is a wrong setting', async () => {
  await expect(destinationOf('https://sqs.<region>.amazonaws.com')).rejects.toMatchObject({ name: 'SettingError' });
});

const FIPS = { AWS_USE_FIPS_ENDPOINT: 'true' };
const DUAL_STACK = { AWS_USE_DUALSTACK_ENDPOINT: 'true' };

test.each([
  ['sqs.us-east-2.amazonaws.com', FIPS, 'sqs-fips.us-east-2.amazonaws.com'],
  ['sqs.us-east-2.amazonaws.com', DUAL_STACK, 'sqs.us-east-2.api.aws'],
  ['us-east-2.queue.amazonaws.com', FIPS, 'sqs-fips.us-east-2.amazonaws.com'],
  ['sqs.us-east-2.api.aws', FIPS, 'sqs-fips.us-east-2.api.aws'],
  ['sqs-fips.us-east-2.amazonaws.com', DUAL_STACK, 'sqs-fips.us-east-2.api.aws'],
  ['vpce-0a.sqs-fips.us-east-2.vpce.amazonaws.com', FIPS, 'vpce-0a.sqs-fips.us-east-2.vpce.amazonaws.com'],
])('a queue at %s with %o is called at %s', async (host, env, called) => {
  expect(await destinationOf(`https://${host}`, env)).toEqual([`https://${called}`, 'us-east-2']);
});

test.each(['AWS_ENDPOINT_URL', 'AWS_ENDPOINT_URL_SQS', 'AWS_CONFIG_FILE'])(
  'an endpoint in %s comes before the queue URL',
  async (name) => {
    const endpoint = 'http://127.0.0.1:9';
    const file = join(scratchFolder(), 'config');
    writeFileSync(file, `[default]\nendpoint_url = ${endpoint}\n`);
    const env = { [name]: name === 'AWS_CONFIG_FILE' ? file : endpoint };
    expect(await destinationOf('https://sqs-fips.us-east-2.amazonaws.com', env)).toEqual([endpoint, 'us-east-2']);
  },
);
