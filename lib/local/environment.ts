import { SIMULATED_ACCOUNT } from '../sim/fakes.ts';

/**
 * Nothing listens on the discard port, so a call to a service that is not emulated fails without leaving this machine.
 */
const NOWHERE = 'http://127.0.0.1:9';

export const { region: LOCAL_REGION, accountId: LOCAL_ACCOUNT } = SIMULATED_ACCOUNT;
export const LOCAL_TABLE = 'idlefence';
export const LOCAL_GROUP = 'local-fleet';
export const ROLE_ARN = `arn:aws:iam::${LOCAL_ACCOUNT}:role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling`;

export interface Endpoints {
  readonly dynamodb?: string;
  readonly sqs?: string;
  readonly metadata?: string;
  readonly autoScaling?: string;
  readonly lambda?: string;
}

/**
 * Adds loopback to NO_PROXY, since a proxy on another machine cannot reach it. The user's own exceptions stay, for
 * their jobs.
 */
function proxyExceptions(): Record<string, string> {
  const { env } = process;
  if (!(env.http_proxy || env.HTTP_PROXY)) return {};
  // Only the characters of hosts and ports are kept, since `idlefence local` writes these settings into a shell script.
  const given = (env.no_proxy || env.NO_PROXY || '').split(/[\s,]+/).filter((host) => /^[\w.:*/[\]-]+$/.test(host));
  const hosts = given.includes('*') ? '*' : [...new Set([...given, '127.0.0.1'])].join(',');
  return { NO_PROXY: hosts, no_proxy: hosts };
}

/** The AWS settings that keep a process on loopback, whatever credentials, profiles and proxy its user has. */
export function loopbackSettings(endpoints: Endpoints = {}): Record<string, string> {
  return {
    AWS_ACCESS_KEY_ID: 'local',
    AWS_SECRET_ACCESS_KEY: 'local',
    AWS_REGION: LOCAL_REGION,
    AWS_DEFAULT_REGION: LOCAL_REGION,
    AWS_ENDPOINT_URL: NOWHERE,
    AWS_ENDPOINT_URL_DYNAMODB: endpoints.dynamodb ?? NOWHERE,
    AWS_ENDPOINT_URL_SQS: endpoints.sqs ?? NOWHERE,
    ...(endpoints.autoScaling && { AWS_ENDPOINT_URL_AUTO_SCALING: endpoints.autoScaling }),
    ...(endpoints.lambda && { AWS_ENDPOINT_URL_LAMBDA: endpoints.lambda }),
    AWS_EC2_METADATA_SERVICE_ENDPOINT: endpoints.metadata ?? NOWHERE,
    AWS_CONFIG_FILE: '/dev/null',
    AWS_SHARED_CREDENTIALS_FILE: '/dev/null',
    CDK_DISABLE_CLI_TELEMETRY: 'true',
    ...proxyExceptions(),
  };
}

/** This process's environment, with the loopback settings in place of the user's AWS and idlefence settings. */
export function loopbackEnvironment(endpoints: Endpoints = {}): NodeJS.ProcessEnv {
  const inherited = Object.entries(process.env).filter(([name]) => !/^(AWS|IDLEFENCE)_/.test(name));
  return { ...Object.fromEntries(inherited), ...loopbackSettings(endpoints) };
}

/** Keeps this process's own SDK clients on loopback, and away from its user's credentials and profiles. */
export function confineToLoopback(endpoints: Endpoints = {}): void {
  const environment = loopbackEnvironment(endpoints);
  for (const name of Object.keys(process.env)) if (!(name in environment)) delete process.env[name];
  Object.assign(process.env, environment);
}
