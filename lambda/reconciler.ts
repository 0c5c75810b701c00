import { autoScaling } from '../lib/aws/auto-scaling.ts';
import { dynamoStore } from '../lib/aws/dynamo-store.ts';
import { ec2 } from '../lib/aws/ec2.ts';
import { systemRuntime } from '../lib/aws/runtime.ts';
import { scalingQueues } from '../lib/aws/scaling-queues.ts';
import { lambdaTelemetry } from '../lib/aws/telemetry.ts';
import { readSetting } from '../lib/core/settings.ts';
import { SECOND } from '../lib/core/timing.ts';
import { reconcile } from '../lib/reconciler/pass.ts';
import { readReconcilerSettings } from '../lib/reconciler/settings.ts';

const settings = readReconcilerSettings({}, process.env);
const services = {
  ...systemRuntime,
  ...lambdaTelemetry(),
  store: dynamoStore({ table: readSetting('table', undefined, process.env), timeoutMs: 5 * SECOND }),
  // The reconciler retries by itself, and only for as long as a claim covers the call.
  autoScaling: autoScaling({ maxAttempts: 1 }),
  ec2: ec2({ maxAttempts: 1 }),
  queues: scalingQueues(),
  lastRead: {},
};

export function handler(event: unknown): Promise<void> {
  return reconcile(event, settings, services);
}
