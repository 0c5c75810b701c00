import { Logger } from '@aws-lambda-powertools/logger';
import { Metrics } from '@aws-lambda-powertools/metrics';
import { METRICS } from '../core/names.ts';
import type { LogEntry } from '../core/ports.ts';

export interface Telemetry {
  log(entry: LogEntry): void;
  /** Writes counts, by metric name, as one line in CloudWatch's embedded format. */
  publish(group: string, counts: Readonly<Record<string, number>>): void;
}

export function lambdaTelemetry(): Telemetry {
  const logger = new Logger({ serviceName: METRICS.service });
  const metrics = new Metrics({ namespace: METRICS.namespace, serviceName: METRICS.service });
  return {
    log: ({ level, message, ...details }) => logger[level](message, details),
    publish(group, counts) {
      metrics.addDimension(METRICS.groupDimension, group);
      for (const [name, count] of Object.entries(counts)) {
        metrics.addMetric(name, name.startsWith('Seconds') ? 'Seconds' : 'Count', count);
      }
      metrics.publishStoredMetrics();
    },
  };
}
