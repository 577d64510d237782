rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data:
    floor: '1'
    simulated: 'true'
    walk: 1700363600000000000-e24965f4
    written_by: radiomap_ros
  duration:
    nanoseconds: 90679000000
  files:
  - duration:
      nanoseconds: 90679000000
    message_count: 9486
    path: walk.mcap
    starting_time:
      nanoseconds_since_epoch: 1700363600000000000
  message_count: 9486
  relative_file_paths:
  - walk.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 1700363600000000000
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 4534
    topic_metadata:
      name: /phone/imu/data
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: sensor_msgs/msg/Imu
      type_description_hash: 
        RIHS01_7d9a00ff131080897a5ec7e26e315954b8eae3353c3f995c55faf71574000b5b
  - message_count: 4534
    topic_metadata:
      name: /phone/imu/mag
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: sensor_msgs/msg/MagneticField
      type_description_hash: 
        RIHS01_e80f32f56a20486c9923008fc1a1db07bbb273cbbf6a5b3bfa00835ee00e4dff
  - message_count: 363
    topic_metadata:
      name: /phone/camera/image_raw/compressed
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: sensor_msgs/msg/CompressedImage
      type_description_hash: 
        RIHS01_15640771531571185e2efc8a100baf923961a4d15d5569652e6cb6691e8e371a
  - message_count: 45
    topic_metadata:
      name: /phone/wifi/scan
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: sensor_msgs/msg/PointCloud2
      type_description_hash: 
        RIHS01_9198cabf7da3796ae6fe19c4cb3bdd3525492988c70522628af5daa124bae2b5
  - message_count: 10
    topic_metadata:
      name: /phone/mark/point
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: geometry_msgs/msg/PointStamped
      type_description_hash: 
        RIHS01_4c0296af86e01e562e9e0405d138a01537247580076c58ea38d7923ac1045897
  version: 9
