import { Agent } from 'node:http';
import { partition } from '@aws-sdk/util-endpoints';
import { getInstanceMetadataEndpoint, httpRequest } from '@smithy/credential-provider-imds';
import * as v from 'valibot';
import { ServiceError } from '../core/errors.ts';
import { instanceArn, type Market, toMarket } from '../core/names.ts';
import type { Metadata, SpotNotices } from '../core/ports.ts';
import { SECOND } from '../core/timing.ts';
import type { Identity } from '../fence/record.ts';
import { call } from './call.ts';
import { lookup } from './lookup.ts';

const TIMEOUT_MS = 2 * SECOND;

const identityDocument = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    accountId: v.string(),
    region: v.string(),
    availabilityZone: v.string(),
    instanceId: v.string(),
    instanceType: v.optional(v.string(), 'unknown'),
    pendingTime: v.optional(v.string(), ''),
  }),
);

export interface Self extends Omit<Identity, 'group'> {
  readonly region: string;
  /** The group named in the instance's tags, if metadata is set to show tags. */
  readonly taggedGroup?: string;
}

/**
 * Instance metadata needs an agent of its own. Node's global agent may use a proxy, and tries to keep connections that
 * this service closes.
 */
const agent = new Agent({ lookup });
let endpoint: ReturnType<typeof getInstanceMetadataEndpoint> | undefined;
let token: Promise<string> | undefined;

async function request(method: string, path: string, headers: Record<string, string>): Promise<string> {
  endpoint ??= getInstanceMetadataEndpoint();
  const options = { ...(await endpoint), method, path: `/latest/${path}`, headers, agent, timeout: TIMEOUT_MS };
  return (await httpRequest(options)).toString().trim();
}

/**
 * Reads a path with an IMDSv2 token. The token is reused until it is refused, since a worker reads every few seconds.
 */
async function readWithToken(path: string, tries: number): Promise<string | undefined> {
  token ??= request('PUT', 'api/token', { 'x-aws-ec2-metadata-token-ttl-seconds': '21600' });
  let granted: string | undefined;
  try {
    granted = await token;
    return await request('GET', path, { 'x-aws-ec2-metadata-token': granted });
  } catch (error) {
    const { statusCode, cause } = error as { statusCode?: number; cause?: unknown };
    if (granted && statusCode === 404) return undefined;
    token = undefined;
    if (statusCode === 401 && tries > 1) return readWithToken(path, tries - 1);
    throw new Error(statusCode ? `status ${statusCode}` : 'no answer', { cause: cause ?? error });
  }
}

function read(path: string): Promise<string | undefined> {
  return call(`Reading ${path} from instance metadata`, 3 * TIMEOUT_MS, () => readWithToken(path, 2));
}

/**
 * Returns the time in a Spot notice, or undefined if there is no notice. A notice whose time cannot be read gives 0, so
 * that it still counts.
 */
async function readNoticeTime(path: string, field: string): Promise<number | undefined> {
  const text = await read(path);
  if (text === undefined) return undefined;
  const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), v.object({ [field]: v.string() })), text);
  return (parsed.success && Date.parse(parsed.output[field] ?? '')) || 0;
}

async function spot(): Promise<SpotNotices> {
  const [interruptionAt, rebalanceAt] = await Promise.all([
    readNoticeTime('meta-data/spot/instance-action', 'time'),
    // A rebalance recommendation is only advice, so a failure to read it must not hide an interruption.
    readNoticeTime('meta-data/events/recommendations/rebalance', 'noticeTime').catch(() => undefined),
  ]);
  return { interruptionAt, rebalanceAt };
}

export function instanceMetadata(market: Market): Metadata {
  const targetState = (): Promise<string | undefined> => read('meta-data/autoscaling/target-lifecycle-state');
  return market === 'spot' ? { targetState, spot } : { targetState };
}

export async function readSelf(): Promise<Self> {
  const [text, lifeCycle, taggedGroup] = await Promise.all([
    read('dynamic/instance-identity/document'),
    read('meta-data/instance-life-cycle'),
    read('meta-data/tags/instance/aws:autoscaling:groupName'),
  ]);
  const parsed = v.safeParse(identityDocument, text);
  if (!parsed.success) {
    throw new ServiceError('invalid', `Instance metadata gave no identity document: ${parsed.issues[0].message}`);
  }
  const { accountId, region, availabilityZone, instanceId, instanceType, pendingTime } = parsed.output;
  return {
    arn: instanceArn({ partition: partition(region).name, region, accountId }, instanceId),
    region,
    zone: availabilityZone,
    market: toMarket(lifeCycle ?? ''),
    instanceType,
    launchedAt: Date.parse(pendingTime) || Date.now(),
    taggedGroup,
  };
}
